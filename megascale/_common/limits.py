"""The limits on input. Each lies well above real use; past one, the file is refused."""

# Compressed input may always grow to this size, and beyond it by this ratio.
# Traces compress about 50 to 1, and gzip of one repeated byte 1,030 to 1.
FREE_EXPANSION_BYTES = 1 << 30
MAX_EXPANSION_RATIO = 500
# What xz or zstd may ask for to hold its window. `xz -9` needs 65 MiB.
MAX_WINDOW_BYTES = 1 << 30

# Compression within compression, and archives within archives.
MAX_NESTING = 4
MAX_ARCHIVE_MEMBERS = 200_000

# How long a request to a bucket is tried again after a passing failure.
REMOTE_RETRY_S = 30
