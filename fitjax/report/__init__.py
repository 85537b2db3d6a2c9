"""What people look at: progress, terminal text, tables and pictures."""
