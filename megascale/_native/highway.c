#include "highway.h"

#include <string.h>

enum { LANES = 4, PACKET = 32 };

typedef struct {
  uint64_t v[2][LANES], mul[2][LANES];
} State;

static uint64_t load(const uint8_t *bytes) {
  uint64_t word = 0;
  for (int i = 7; i >= 0; i--) word = word << 8 | bytes[i];
  return word;
}

static uint64_t swap_halves(uint64_t word) { return word << 32 | word >> 32; }

static uint64_t rotate32(uint64_t word, size_t bits) {
  uint32_t half = (uint32_t)word;
  return (uint32_t)(half << bits | half >> (32 - bits));
}

/* Shuffles the 16 bytes of each pair of lanes, and adds them to `to`. */
static void add_shuffled(const uint64_t *from, uint64_t *to) {
  static const int order[2][8] = {{3, 12, 2, 5, 14, 1, 15, 0}, {11, 4, 10, 13, 9, 6, 8, 7}};
  for (int lane = 0; lane < LANES; lane++)
    for (int byte = 0; byte < 8; byte++) {
      int source = order[lane & 1][byte];
      to[lane] += (from[(lane & 2) + source / 8] >> source % 8 * 8 & 0xff) << byte * 8;
    }
}

static void mix(State *s, const uint64_t *lanes) {
  for (int i = 0; i < LANES; i++) {
    s->v[1][i] += s->mul[0][i] + lanes[i];
    s->mul[0][i] ^= (uint32_t)s->v[1][i] * (s->v[0][i] >> 32);
    s->v[0][i] += s->mul[1][i];
    s->mul[1][i] ^= (uint32_t)s->v[0][i] * (s->v[1][i] >> 32);
  }
  add_shuffled(s->v[1], s->v[0]);
  add_shuffled(s->v[0], s->v[1]);
}

static void mix_packet(State *s, const uint8_t *p) {
  mix(s, (uint64_t[]){load(p), load(p + 8), load(p + 16), load(p + 24)});
}

static void mix_rest(State *s, const uint8_t *data, size_t size) {
  uint8_t packet[PACKET] = {0};
  size_t odd = size % 4, even = size - odd;
  for (int i = 0; i < LANES; i++) {
    s->v[0][i] += (uint64_t)size << 32 | size;
    s->v[1][i] = rotate32(s->v[1][i] >> 32, size) << 32 | rotate32(s->v[1][i], size);
  }
  memcpy(packet, data, even);
  if (size >= 16) {
    memcpy(packet + PACKET - 4, data + size - 4, 4);
  } else if (odd) {
    packet[16] = data[even], packet[17] = data[even + odd / 2], packet[18] = data[size - 1];
  }
  mix_packet(s, packet);
}

uint64_t highway_hash64(const uint8_t *key, const uint8_t *data, size_t size) {
  State s = {
      .mul = {
          {0xdbe6d5d5fe4cce2fu, 0xa4093822299f31d0u, 0x13198a2e03707344u, 0x243f6a8885a308d3u},
          {0x3bd39e10cb0ef593u, 0xc0acf169b5f18a8cu, 0xbe5466cf34e90c6cu, 0x452821e638d01377u}}};
  for (int i = 0; i < LANES; i++) {
    s.v[0][i] = s.mul[0][i] ^ load(key + 8 * i);
    s.v[1][i] = s.mul[1][i] ^ swap_halves(load(key + 8 * i));
  }
  for (; size >= PACKET; data += PACKET, size -= PACKET) mix_packet(&s, data);
  if (size) mix_rest(&s, data, size);
  for (int round = 0; round < 4; round++) {
    uint64_t lanes[LANES];
    for (int i = 0; i < LANES; i++) lanes[i] = swap_halves(s.v[0][i ^ 2]);
    mix(&s, lanes);
  }
  return s.v[0][0] + s.v[1][0] + s.mul[0][0] + s.mul[1][0];
}
