"""The conformance suite: the product's nodes fly a SITL autopilot, or the emulator, through MAVROS."""
