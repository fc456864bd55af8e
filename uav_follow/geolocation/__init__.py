"""Target geolocation: from a pixel box to a position and a velocity in `map`."""
