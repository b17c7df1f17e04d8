"""Where runs are kept: the database, tape files, and the one codec that both use."""
