"""From files and arrays to typed columns, splits and scaled inputs."""
