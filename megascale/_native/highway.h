/* 64-bit HighwayHash (arXiv:1612.06257), which Riegeli files carry as their checksum. */
#ifndef MEGASCALE_HIGHWAY_H
#define MEGASCALE_HIGHWAY_H

#include <stddef.h>
#include <stdint.h>

enum { HIGHWAY_KEY_BYTES = 32 };

uint64_t highway_hash64(const uint8_t *key, const uint8_t *data, size_t size);

#endif
