# The state of a replay. Published on each change, and several times per second while playing.

string PLAYING=playing
string PAUSED=paused
string ENDED=ended

string state
# The time since the source's first frame, and that of its last frame.
float64 position_s
float64 duration_s
