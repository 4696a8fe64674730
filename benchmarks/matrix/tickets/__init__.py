"""Support tickets and healthy job scripts from computing centres, on a cluster that is set up like a centre."""
