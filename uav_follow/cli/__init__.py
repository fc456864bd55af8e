"""The `uav-follow` command line, with one module per subcommand."""
