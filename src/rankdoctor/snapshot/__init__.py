"""Snapshots: a check kept in a file, to be judged again anywhere or compared with a later one."""
