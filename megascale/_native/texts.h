/* Loops over a column of byte strings: number them, search them, or parse them. */
#ifndef MEGASCALE_TEXTS_H
#define MEGASCALE_TEXTS_H

#include "scanner.h"

/* Each text is a stretch of `in`. Every function returns 0 if one does not lie inside it. */
typedef struct {
  Bytes in;
  const int64_t *starts, *sizes;
  size_t count;
} Texts;

/* The distinct texts seen so far, end to end in `pool`, and a hash table to find them by. */
typedef struct {
  uint64_t seed;
  uint32_t *slots; /* a text's code plus 1, or 0 */
  size_t slot_count;
  int64_t *offsets; /* where each text starts in the pool, and then where the last one ends */
  size_t count, capacity;
  uint8_t *pool;
  size_t pool_size;
} Dictionary;

/* Gives each text's code, and adds those that are new. Also returns 0 if there is no room. */
int encode_texts(Texts texts, Dictionary *dictionary, int32_t *codes);

/* Sets the flag of each text that contains `word`, and leaves the other flags alone. */
int search_texts(Texts texts, Bytes word, uint8_t *flags);

/* Copies the texts end to end, less the name after each "%", and gives their new sizes. */
int drop_names(Texts texts, int64_t *sizes, uint8_t *out, size_t out_size);

/* Reads whole numbers of up to 18 digits. Any other text gives INT64_MIN. */
int read_integers(Texts texts, int64_t *out);

/* Reads decimal numbers, whose exponent may have two digits. Any other text gives NaN. */
enum { LONGEST_REAL = 400 };
int read_reals(Texts texts, double *out);

#endif
