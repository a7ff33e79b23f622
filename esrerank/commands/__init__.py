"""The subcommands, and their terminal output."""
