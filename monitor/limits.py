"""Every stated limit. docs/limits.md explains them."""

BODY_BYTES = 32 * 2**20  # also after decompression
BYTES_IN_FLIGHT = 4 * BODY_BYTES
CONTAINERS = 4_000_000  # lists and objects in one JSON document
CLASSES = 2_000
HEADS = 200  # the classes of a multi-label model
SEGMENTS = 500
VERSIONS = 10  # side by side
NAME_LENGTH = 200  # of a model, class, segment or version
ID_LENGTH = 500
WEIGHTS = (1e-12, 1e12)  # beside 0. Sums of their squares stay within float32
SECONDS_AHEAD = 300.0
HISTORY_DAYS = 400  # 13 months
OFFLINE_FACTOR = 10  # on the caps of rows, for a command that has the memory to itself
QUEUE_IDS = 100_000  # that are listed; the oldest make room
REPEAT_SECONDS = 900.0
REPEAT_IDS, REPEAT_REQUESTS = 250_000, 10_000  # a repeat is known if no more came in between


def segments(classes: int) -> int:
    """The most segments of a model. Each has a set of series for every class."""
    return min(SEGMENTS, 20_000 // classes)


def head_segments(heads: int) -> int:
    """The same for a multi-label model, where each class of a segment is estimated apart."""
    return segments(20 * heads)


def sample_rows(classes: int) -> int:
    """The most rows of a window, or of a reference, that stay in memory."""
    return min(500_000, max(5_000_000 // classes, 20_000))


def waiting_rows(classes: int) -> int:
    """The most rows that wait for a label, and the most labels."""
    return min(1_200_000, 12_000_000 // classes)


def recent_rows(classes: int) -> int:
    """Those of each segment that are kept to look for rounded or stuck scores."""
    return max(10_000 // classes, 500)


def open_rows(classes: int) -> int:
    """With more, a bucket may close between two ticks, since its rows are stored until then."""
    return sample_rows(classes) // 10
