"""Sends the probe through the user's launchers, and collects what comes back."""
