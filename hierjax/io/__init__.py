"""Reading and writing users' files. docs/architecture.md explains specs and the resolver."""
