"""The FollowPerson action: its server, which runs in the controller's node, and a client for scripts."""
