# One explanation. Programs compare the code (see docs/reference/states.md); the text may be reworded.

string code
string text
