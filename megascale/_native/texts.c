#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "texts.h"

static int text_at(Texts texts, size_t row, Bytes *text) {
  uint64_t start = (uint64_t)texts.starts[row], size = (uint64_t)texts.sizes[row];
  if (start > texts.in.size || size > texts.in.size - start) return 0;
  *text = (Bytes){size ? texts.in.data + start : (const uint8_t *)"", size};
  return 1;
}

static uint64_t mixed(uint64_t hash, uint64_t word) {
  hash = (hash ^ word) * 0x9E3779B97F4A7C15u;
  return hash ^ hash >> 32;
}

static uint64_t hash_of(Bytes text, uint64_t seed) {
  uint64_t hash = mixed(seed, text.size), word = 0;
  if (text.size < 8) {
    for (size_t at = 0; at < text.size; at++) word = word << 8 | text.data[at];
  } else {
    for (size_t at = 0; at + 8 < text.size; at += 8) {
      memcpy(&word, text.data + at, 8);
      hash = mixed(hash, word);
    }
    memcpy(&word, text.data + text.size - 8, 8);
  }
  return mixed(mixed(hash, word), seed);
}

/* The text's code, or -1 if there is no room for it or the dictionary is not sound. */
static int64_t code_of(Bytes text, Dictionary *d) {
  size_t slot = (size_t)((hash_of(text, d->seed) >> 32) * d->slot_count >> 32);
  for (size_t tries = 0; d->slots[slot]; slot = slot + 1 < d->slot_count ? slot + 1 : 0) {
    size_t code = d->slots[slot] - 1;
    if (code >= d->count || ++tries > d->slot_count) return -1;
    uint64_t start = (uint64_t)d->offsets[code], end = (uint64_t)d->offsets[code + 1];
    if (start > end || end > d->pool_size) return -1;
    if (end - start == text.size && !memcmp(d->pool + start, text.data, text.size))
      return (int64_t)code;
  }
  uint64_t used = (uint64_t)d->offsets[d->count];
  if (d->count == d->capacity || used > d->pool_size || text.size > d->pool_size - used) return -1;
  memcpy(d->pool + used, text.data, text.size);
  d->offsets[++d->count] = (int64_t)(used + text.size);
  d->slots[slot] = (uint32_t)d->count;
  return (int64_t)d->count - 1;
}

int encode_texts(Texts texts, Dictionary *d, int32_t *codes) {
  if (!d->slot_count || d->slot_count > INT32_MAX || d->count > d->capacity) return 0;
  Bytes text;
  for (size_t row = 0; row < texts.count; row++)
    if (!text_at(texts, row, &text) || (codes[row] = (int32_t)code_of(text, d)) < 0) return 0;
  return 1;
}

static int contains(Bytes text, Bytes word) {
  if (!word.size) return 1;
  const uint8_t *at = text.data, *end = text.data + text.size;
  while ((size_t)(end - at) >= word.size &&
         (at = memchr(at, word.data[0], (size_t)(end - at) - word.size + 1))) {
    if (at[word.size - 1] == word.data[word.size - 1] && !memcmp(at, word.data, word.size)) return 1;
    at++;
  }
  return 0;
}

int search_texts(Texts texts, Bytes word, uint8_t *flags) {
  Bytes text;
  for (size_t row = 0; row < texts.count; row++) {
    if (!text_at(texts, row, &text)) return 0;
    if (!flags[row]) flags[row] = (uint8_t)contains(text, word);
  }
  return 1;
}

static int is_in_name(uint8_t c) {
  return (c >= '0' && c <= '9') || ((c | 32) >= 'a' && (c | 32) <= 'z') || c == '_' || c == '.' ||
         c == '-';
}

int drop_names(Texts texts, int64_t *sizes, uint8_t *out, size_t out_size) {
  Bytes text;
  for (size_t row = 0; row < texts.count; row++) {
    if (!text_at(texts, row, &text) || text.size > out_size) return 0;
    size_t size = 0;
    for (const uint8_t *at = text.data, *end = at + text.size; at < end;) {
      const uint8_t *mark = memchr(at, '%', (size_t)(end - at));
      size_t kept = (size_t)((mark ? mark + 1 : end) - at);
      memcpy(out + size, at, kept);
      size += kept, at += kept;
      while (at < end && is_in_name(*at)) at++;
    }
    sizes[row] = (int64_t)size;
    out += size, out_size -= size;
  }
  return 1;
}

static int take(Bytes text, size_t *at, uint8_t wanted) {
  int found = *at < text.size && text.data[*at] == wanted;
  *at += (size_t)found;
  return found;
}

/* Appends the digits at `*at` to `*value`, and returns their count. Too many give UINT64_MAX. */
static size_t take_digits(Bytes text, size_t *at, uint64_t *value) {
  size_t first = *at;
  for (; *at < text.size && text.data[*at] >= '0' && text.data[*at] <= '9'; ++*at)
    *value = *value < UINT64_MAX / 10 ? *value * 10 + (text.data[*at] - '0') : UINT64_MAX;
  return *at - first;
}

static int64_t integer_of(Bytes text) {
  size_t at = 0;
  uint64_t value = 0;
  int is_negative = take(text, &at, '-');
  size_t digits = take_digits(text, &at, &value);
  if (!digits || digits > 18 || at < text.size) return INT64_MIN;
  return is_negative ? -(int64_t)value : (int64_t)value;
}

/* `value` over 10 to the `decimals`, or NaN where this quick way might round it wrongly. */
static double quotient(uint64_t value, size_t decimals) {
  if (value >> (LDBL_MANT_DIG < 63 ? LDBL_MANT_DIG : 63) || decimals > 22) return NAN;
  long double scale = 1; /* both it and the value are exact */
  while (decimals--) scale *= 10;
  long double fine = (long double)value / scale;
  double rounded = (double)fine;
  /* Rounding twice goes wrong only if the first result lies halfway between two doubles. */
  long double opposite = fine + (fine - rounded);
  return fine != rounded && opposite == (double)opposite ? NAN : rounded;
}

static double real_of(Bytes text) {
  size_t at = 0;
  uint64_t value = 0, power = 0;
  int is_negative = take(text, &at, '-');
  size_t whole = take_digits(text, &at, &value);
  size_t decimals = take(text, &at, '.') ? take_digits(text, &at, &value) : 0, digits_end = at;
  if (!(whole + decimals) || text.size > LONGEST_REAL) return NAN;
  int exponent = -(int)decimals;
  if (take(text, &at, 'e') || take(text, &at, 'E')) {
    int sign = take(text, &at, '+') || !take(text, &at, '-') ? 1 : -1;
    size_t digits = take_digits(text, &at, &power);
    if (!digits || digits > 2) return NAN;
    exponent += sign * (int)power;
  }
  if (at < text.size) return NAN;
  double quick = power ? NAN : quotient(value, decimals);
  if (!isnan(quick)) return is_negative ? -quick : quick;
  /* strtod would expect the locale's decimal point, so it gets the number without one. */
  char plain[LONGEST_REAL + 16], *end = plain;
  for (at = 0; at < digits_end; at++)
    if (text.data[at] != '.') *end++ = (char)text.data[at];
  snprintf(end, 16, "e%d", exponent);
  return strtod(plain, NULL);
}

int read_integers(Texts texts, int64_t *out) {
  Bytes text;
  for (size_t row = 0; row < texts.count; row++) {
    if (!text_at(texts, row, &text)) return 0;
    out[row] = integer_of(text);
  }
  return 1;
}

int read_reals(Texts texts, double *out) {
  Bytes text;
  for (size_t row = 0; row < texts.count; row++) {
    if (!text_at(texts, row, &text)) return 0;
    out[row] = real_of(text);
  }
  return 1;
}
