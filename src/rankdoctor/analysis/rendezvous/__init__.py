"""The address and port at which ranks find each other, and who listens there."""
