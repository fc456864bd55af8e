"""The simulator's nodes. No other part of `ros` imports `uav_follow.sim`."""
