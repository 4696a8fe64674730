"""Reads the numbers and strings that DWARF is made of."""


class Cursor:
    """A position in a table. Reading past the end raises IndexError."""

    def __init__(self, data: bytes, at: int = 0) -> None:
        self.data, self.at = data, at

    def take(self, size: int) -> bytes:
        self.at += size
        if self.at > len(self.data):
            raise IndexError("a table is cut short")
        return self.data[self.at - size : self.at]

    def number(self, size: int, signed: bool = False) -> int:
        return int.from_bytes(self.take(size), "little", signed=signed)

    def leb(self, signed: bool = False) -> int:
        """Read a LEB128 number, which has seven bits in each byte."""
        value = 0
        for shift in range(0, 77, 7):
            byte = self.data[self.at]
            self.at += 1
            value |= (byte & 127) << shift
            if byte < 128:
                return value - (128 << shift) if signed and byte & 64 else value
        raise ValueError("a number is too long")

    def string(self) -> str:
        return self.take(self.data.index(0, self.at) + 1 - self.at)[:-1].decode("utf-8", "replace")
