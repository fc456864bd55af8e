"""The follow controller: guidance, safety limits and the engagement state machine.

Horizontal vectors are complex numbers, east + 1j * north, in `map` unless stated otherwise.
"""
