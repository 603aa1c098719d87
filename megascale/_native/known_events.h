/* The scanner's inner loop, a ReadKnown. layouts.h includes it once for each kind of CPU. */

TARGET INLINE int VERSION(fits)(const Layout *layout, const uint8_t *event, size_t size) {
  return VERSION(same_64_bytes)(layout, event, 0) &&
         (size <= 64 || VERSION(same_64_bytes)(layout, event, 64));
}

TARGET static const uint8_t *VERSION(read_known_events)(
    const uint8_t *event, const uint8_t *until, const uint8_t *line_end, uint64_t timestamp_ps,
    const Layout *layouts, const RowMap *given_map, size_t capacity, EventColumns out,
    size_t *count) {
  RowMap map = *given_map;
  size_t written = *count;
#define FIELD(number) VERSION(varint)(event + layout->at[number], layout->bits[number])
  /* Each event's layout is looked up a turn early, so that the CPU need not wait for it. */
  const Layout *next_layout = layouts + layout_number(event);
  size_t next_size = 2u + event[1];
  while (event < until && written < capacity) {
    const Layout *layout = next_layout;
    size_t size = next_size;
    PREFETCH_AHEAD(event);
    if (!VERSION(fits)(layout, event, size) && !VERSION(fits)(++layout, event, size)) break;
    if (size > (size_t)(line_end - event)) break;
    next_layout = layouts + layout_number(event + size), next_size = 2u + event[size + 1];
    uint64_t start_ps = timestamp_ps + FIELD(0), duration_ps = FIELD(1);
    int32_t row = row_at(map, VERSION(varint)(event + 3, layout->id_bits), start_ps + duration_ps);
    if (row >= 0) {
      size_t stats = layout->stat_count;
      if (layout->capacity) {
        for (size_t stat = 0; stat < stats; stat++) {
          int64_t *cell = layout->column[stat] + written, kind = layout->kind[stat];
          int64_t text_at = event - layout->input + layout->at[TIME_FIELDS + stat];
          cell[0] = kind, cell[2 * layout->capacity] = layout->text_size[stat];
          cell[layout->capacity] = kind == STAT_TEXT ? text_at : (int64_t)FIELD(TIME_FIELDS + stat);
        }
      } else if (stats == 2) { /* as an op has, so it is spelled out */
        uint64_t first = FIELD(TIME_FIELDS), second = FIELD(TIME_FIELDS + 1);
        layout->column[0][written] = (int64_t)first, layout->column[1][written] = (int64_t)second;
      } else {
        for (size_t stat = 0; stat < stats; stat++)
          layout->column[stat][written] = (int64_t)FIELD(TIME_FIELDS + stat);
      }
      out.row[written] = row;
      out.start_ps[written] = (int64_t)start_ps;
      out.duration_ps[written++] = (int64_t)duration_ps;
    }
    event += size;
  }
#undef FIELD
  *count = written;
  return event;
}
