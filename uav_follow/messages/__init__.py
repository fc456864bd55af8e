"""The messages between stages. Stamps are capture times in seconds; frames follow REP 103."""
