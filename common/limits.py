"""Limits on input, set above real use. docs/settings.md lists them."""

MAX_ADAPTIVE_CLUSTERS = 64
MAX_ARCHIVE_BYTES = 2**35  # of a zip archive's files, unpacked
MAX_CHANNELS = 256
MAX_CLASSES = 256
MAX_CLUSTERS = 1024
MAX_COLLECT_DAYS = 60
MAX_COLUMNS = 10_000  # of a table
MAX_DAMAGED_SHARE = 0.1  # of the rows of a file
MAX_DEVICES = 10_000
MAX_DIMENSION = 65_536
MAX_FEATURES = 16_384
MAX_FILE_BYTES = 4 * 2**30
MAX_FILES = 200_000  # under data-dir
MAX_FILLED_ROWS = 1_000_000  # in one go, between a recording's own
MAX_JSON_BYTES = 2**29
MAX_LINE_LENGTH = 2**20
MAX_MODEL_BYTES = 2**30
MAX_NAME_LENGTH = 200
MAX_PARTICIPANTS = 10_000  # of one site
MAX_SAMPLES = 10_000_000  # on one device
MAX_SHEET_CELLS = 30_000_000
MAX_VALUE = 1e15  # of a sensor reading; its square still fits in float32
MAX_WINDOW = 16_384
