"""How a simulated call fails."""

ERRORS = {
    1: "hipErrorInvalidValue",
    101: "hipErrorInvalidDevice",
    500: "hipErrorNotFound",
    700: "hipErrorIllegalAddress",
    900: "hipErrorStreamCaptureUnsupported",
    904: "hipErrorStreamCaptureUnjoined",
    905: "hipErrorStreamCaptureIsolation",
}
INVALID_VALUE, INVALID_DEVICE, NOT_FOUND, ILLEGAL_ADDRESS, UNCAPTURABLE, UNJOINED, ISOLATED = ERRORS


class Failure(Exception):
    """Ends a call with a status."""

    def __init__(self, status: int) -> None:
        super().__init__(status)
        self.status = status
