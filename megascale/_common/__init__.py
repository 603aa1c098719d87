"""What `megascale` and `haltdecode` share: errors, safe text, input and output. All private."""

VERSION = "0.1.0"
