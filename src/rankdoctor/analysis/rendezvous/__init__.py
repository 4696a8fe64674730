"""The rendezvous: the address and port at which ranks find each other, and which process listens there."""
