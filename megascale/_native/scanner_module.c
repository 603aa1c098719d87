/* Python's door to the scanner. It takes buffers, checks their sizes and releases the GIL. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "highway.h"
#include "json_members.h"
#include "ops.h"
#include "scanner.h"
#include "stack_pass.h"
#include "task_graph.h"
#include "texts.h"

#define BYTES(view) ((Bytes){(view).buf, (size_t)(view).len})
#define ITEMS(view, type) ((size_t)(view).len / sizeof(type))

/* Lets go of the buffers. Passes `result` on, or raises if they were the wrong size. */
static PyObject *finish(Py_buffer *views, int count, int sized, PyObject *result) {
  for (int i = 0; i < count; i++) PyBuffer_Release(&views[i]);
  if (sized) return result;
  Py_XDECREF(result);
  PyErr_SetString(PyExc_ValueError, "the buffers' sizes don't agree, or an op is out of range");
  return NULL;
}

static PyObject *fields(PyObject *self, PyObject *args) {
  Py_buffer v[2];
  long long start, end;
  if (!PyArg_ParseTuple(args, "y*LLw*", &v[0], &start, &end, &v[1])) return NULL;
  int64_t position = start;
  size_t count;
  ScanStatus status;
  Py_BEGIN_ALLOW_THREADS;
  status = scan_fields(BYTES(v[0]), &position, end, v[1].buf, ITEMS(v[1], int64_t) / 3, &count);
  Py_END_ALLOW_THREADS;
  return finish(v, 2, 1, Py_BuildValue("inL", status, (Py_ssize_t)count, (long long)position));
}

static PyObject *line_header(PyObject *self, PyObject *args) {
  Py_buffer v[1];
  long long start, end;
  int whole;
  int64_t out[5];
  if (!PyArg_ParseTuple(args, "y*LLp", &v[0], &start, &end, &whole)) return NULL;
  ScanStatus status = scan_line_header(BYTES(v[0]), start, end, whole, out);
  return finish(v, 1, 1,
                Py_BuildValue("iLLLLL", status, (long long)out[0], (long long)out[1],
                              (long long)out[2], (long long)out[3], (long long)out[4]));
}

static PyObject *metadata(PyObject *self, PyObject *args) {
  enum { DATA, SPANS, STAT_IDS, KEYS, CELLS, COUNT };
  Py_buffer v[COUNT];
  if (!PyArg_ParseTuple(args, "y*y*y*w*w*", &v[DATA], &v[SPANS], &v[STAT_IDS], &v[KEYS],
                        &v[CELLS]))
    return NULL;
  Stats stats = {v[STAT_IDS].buf, ITEMS(v[STAT_IDS], int64_t), v[CELLS].buf,
                 ITEMS(v[KEYS], int64_t)};
  int sized = ITEMS(v[SPANS], int64_t) == 2 * stats.capacity &&
              ITEMS(v[CELLS], int64_t) == 3 * (stats.count + 2) * stats.capacity;
  ScanStatus status = SCAN_DONE;
  Py_BEGIN_ALLOW_THREADS;
  if (sized) status = scan_metadata(BYTES(v[DATA]), v[SPANS].buf, v[KEYS].buf, stats);
  Py_END_ALLOW_THREADS;
  return finish(v, COUNT, sized, PyLong_FromLong(status));
}

enum { PASS_BUFFERS = 7 };

/* From what `OpPass.buffers` gives. If it returns 0 it has raised, and holds no buffer. */
static int open_pass(PyObject *buffers, Py_buffer v[PASS_BUFFERS], OpPass *pass) {
  enum { STATE, FLAGS, SUMS, MARKS, BEFORE, OPEN, KEPT };
  long long from_ps, until_ps;
  if (!PyArg_ParseTuple(buffers, "w*y*w*y*w*w*w*LL", &v[STATE], &v[FLAGS], &v[SUMS], &v[MARKS],
                        &v[BEFORE], &v[OPEN], &v[KEPT], &from_ps, &until_ps))
    return 0;
  *pass = (OpPass){
      .state = v[STATE].buf,
      .flags = v[FLAGS].buf, .sums = v[SUMS].buf,
      .op_count = ITEMS(v[FLAGS], uint8_t),
      .marks = v[MARKS].buf, .before = v[BEFORE].buf, .mark_count = ITEMS(v[MARKS], int64_t),
      .open = v[OPEN].buf, .open_capacity = ITEMS(v[OPEN], OpenEvent),
      .kept = v[KEPT].buf, .kept_capacity = ITEMS(v[KEPT], KeptEvent),
      .from_ps = from_ps, .until_ps = until_ps,
  };
  int sized = ITEMS(v[STATE], PassState) == 1 && ITEMS(v[SUMS], OpSums) == pass->op_count &&
              ITEMS(v[BEFORE], BeforeMark) == pass->mark_count &&
              pass->state->depth <= pass->open_capacity && pass->state->kept <= pass->kept_capacity;
  for (size_t i = 0; sized && i < pass->state->depth; i++)
    sized = (uint64_t)pass->open[i].op < pass->op_count;
  if (!sized) finish(v, PASS_BUFFERS, 0, NULL);
  return sized;
}

static PyObject *events(PyObject *self, PyObject *args) {
  enum { DATA, LINES, DIRECT, IDS, ROWS, STAT_IDS, ROW, START, DURATION, CELLS, COUNT };
  Py_buffer v[COUNT + PASS_BUFFERS];
  PyObject *sink_buffers;
  Py_ssize_t first_line, budget;
  int whole, other, as_numbers;
  long long from_ps, until_ps;
  if (!PyArg_ParseTuple(args, "y*w*npny*y*y*iLLy*pw*w*w*w*O", &v[DATA], &v[LINES],
                        &first_line, &whole, &budget, &v[DIRECT], &v[IDS], &v[ROWS], &other,
                        &from_ps, &until_ps, &v[STAT_IDS], &as_numbers, &v[ROW], &v[START],
                        &v[DURATION], &v[CELLS], &sink_buffers))
    return NULL;
  OpPass pass;
  Sink sink = {offer_ops, &pass};
  int has_sink = as_numbers && sink_buffers != Py_None;
  if (has_sink && !open_pass(sink_buffers, v + COUNT, &pass)) return finish(v, COUNT, 1, NULL);
  RowMap map = {v[DIRECT].buf, ITEMS(v[DIRECT], int32_t), v[IDS].buf, v[ROWS].buf,
                ITEMS(v[IDS], int64_t), other, from_ps, until_ps};
  Stats stats = {v[STAT_IDS].buf, ITEMS(v[STAT_IDS], int64_t), v[CELLS].buf,
                 ITEMS(v[ROW], int32_t)};
  uint32_t seen = 0;
  EventColumns out = {v[ROW].buf, v[START].buf, v[DURATION].buf, as_numbers ? &seen : NULL};
  int sized = ITEMS(v[ROWS], int32_t) == map.count &&
              ITEMS(v[START], int64_t) == stats.capacity &&
              ITEMS(v[DURATION], int64_t) == stats.capacity &&
              ITEMS(v[CELLS], int64_t) == (as_numbers ? 1 : 3) * stats.count * stats.capacity;
  Line *lines = v[LINES].buf;
  size_t line = (size_t)first_line, line_count = ITEMS(v[LINES], Line), count = 0;
  ScanStatus status = SCAN_DONE;
  Py_BEGIN_ALLOW_THREADS;
  if (sized)
    status = scan_events(BYTES(v[DATA]), lines, line_count, &line, whole, (size_t)budget, map,
                         stats, out, has_sink ? &sink : NULL, &count);
  Py_END_ALLOW_THREADS;
  return finish(v, COUNT + has_sink * PASS_BUFFERS, sized,
                Py_BuildValue("innI", status, (Py_ssize_t)count, (Py_ssize_t)line, seen));
}

static PyObject *gather(PyObject *self, PyObject *args) {
  enum { DATA, STARTS, SIZES, OUT, COUNT };
  Py_buffer v[COUNT];
  if (!PyArg_ParseTuple(args, "y*y*y*w*", &v[DATA], &v[STARTS], &v[SIZES], &v[OUT])) return NULL;
  int sized = v[STARTS].len == v[SIZES].len;
  ScanStatus status = SCAN_DONE;
  Py_BEGIN_ALLOW_THREADS;
  if (sized)
    status = scan_gather(BYTES(v[DATA]), v[STARTS].buf, v[SIZES].buf, ITEMS(v[SIZES], int64_t),
                         v[OUT].buf, (size_t)v[OUT].len);
  Py_END_ALLOW_THREADS;
  return finish(v, COUNT, sized, PyLong_FromLong(status));
}

static PyObject *json_members(PyObject *self, PyObject *args) {
  enum { DATA, OUT, COUNT };
  Py_buffer v[COUNT];
  if (!PyArg_ParseTuple(args, "y*w*", &v[DATA], &v[OUT])) return NULL;
  size_t count, used;
  ScanStatus status;
  Py_BEGIN_ALLOW_THREADS;
  status = scan_json_members(BYTES(v[DATA]), v[OUT].buf, ITEMS(v[OUT], JsonMember), &count, &used);
  Py_END_ALLOW_THREADS;
  return finish(v, COUNT, 1, Py_BuildValue("inn", status, (Py_ssize_t)count, (Py_ssize_t)used));
}

/* Each function on texts takes their data, starts and sizes, and then a buffer for its results. */
enum { TEXT_DATA, TEXT_STARTS, TEXT_SIZES, TEXT_OUT, TEXT_BUFFERS };
#define TEXT_ARGS(v) &v[TEXT_DATA], &v[TEXT_STARTS], &v[TEXT_SIZES], &v[TEXT_OUT]

static int open_texts(Py_buffer *v, size_t result_size, Texts *texts) {
  *texts = (Texts){BYTES(v[TEXT_DATA]), v[TEXT_STARTS].buf, v[TEXT_SIZES].buf,
                   ITEMS(v[TEXT_STARTS], int64_t)};
  return v[TEXT_STARTS].len == v[TEXT_SIZES].len &&
         (size_t)v[TEXT_OUT].len == texts->count * result_size;
}

static PyObject *encode(PyObject *self, PyObject *args) {
  enum { SLOTS = TEXT_BUFFERS, OFFSETS, POOL, COUNT };
  Py_buffer v[COUNT];
  Py_ssize_t known;
  unsigned long long seed;
  if (!PyArg_ParseTuple(args, "y*y*y*w*w*w*w*nK", TEXT_ARGS(v), &v[SLOTS], &v[OFFSETS], &v[POOL],
                        &known, &seed))
    return NULL;
  Dictionary dictionary = {seed, v[SLOTS].buf, ITEMS(v[SLOTS], uint32_t),
                           v[OFFSETS].buf, (size_t)known, ITEMS(v[OFFSETS], int64_t) - 1,
                           v[POOL].buf, (size_t)v[POOL].len};
  Texts texts;
  int sized = open_texts(v, sizeof(int32_t), &texts) && ITEMS(v[OFFSETS], int64_t);
  Py_BEGIN_ALLOW_THREADS;
  sized = sized && encode_texts(texts, &dictionary, v[TEXT_OUT].buf);
  Py_END_ALLOW_THREADS;
  return finish(v, COUNT, sized, PyLong_FromSize_t(dictionary.count));
}

static PyObject *search(PyObject *self, PyObject *args) {
  enum { WORD = TEXT_BUFFERS, COUNT };
  Py_buffer v[COUNT];
  if (!PyArg_ParseTuple(args, "y*y*y*w*y*", TEXT_ARGS(v), &v[WORD])) return NULL;
  Texts texts;
  int sized = open_texts(v, 1, &texts);
  Py_BEGIN_ALLOW_THREADS;
  sized = sized && search_texts(texts, BYTES(v[WORD]), v[TEXT_OUT].buf);
  Py_END_ALLOW_THREADS;
  return finish(v, COUNT, sized, Py_NewRef(Py_None));
}

static PyObject *unnamed(PyObject *self, PyObject *args) {
  enum { COPY = TEXT_BUFFERS, COUNT };
  Py_buffer v[COUNT];
  if (!PyArg_ParseTuple(args, "y*y*y*w*w*", TEXT_ARGS(v), &v[COPY])) return NULL;
  Texts texts;
  int sized = open_texts(v, sizeof(int64_t), &texts);
  Py_BEGIN_ALLOW_THREADS;
  sized = sized && drop_names(texts, v[TEXT_OUT].buf, v[COPY].buf, (size_t)v[COPY].len);
  Py_END_ALLOW_THREADS;
  return finish(v, COUNT, sized, Py_NewRef(Py_None));
}

static PyObject *numbers(PyObject *self, PyObject *args) {
  Py_buffer v[TEXT_BUFFERS];
  int as_reals;
  if (!PyArg_ParseTuple(args, "y*y*y*w*p", TEXT_ARGS(v), &as_reals)) return NULL;
  Texts texts;
  int sized = open_texts(v, 8, &texts);
  void *out = v[TEXT_OUT].buf;
  Py_BEGIN_ALLOW_THREADS;
  sized = sized && (as_reals ? read_reals(texts, out) : read_integers(texts, out));
  Py_END_ALLOW_THREADS;
  return finish(v, TEXT_BUFFERS, sized, Py_NewRef(Py_None));
}

static PyObject *highway_hash(PyObject *self, PyObject *args) {
  enum { KEY, DATA, COUNT };
  Py_buffer v[COUNT];
  if (!PyArg_ParseTuple(args, "y*y*", &v[KEY], &v[DATA])) return NULL;
  int sized = v[KEY].len == HIGHWAY_KEY_BYTES;
  uint64_t hash = 0;
  Py_BEGIN_ALLOW_THREADS;
  if (sized) hash = highway_hash64(v[KEY].buf, v[DATA].buf, (size_t)v[DATA].len);
  Py_END_ALLOW_THREADS;
  return finish(v, COUNT, sized, PyLong_FromUnsignedLongLong(hash));
}

static PyObject *ops(PyObject *self, PyObject *args) {
  enum { OPS = PASS_BUFFERS, TIMES, COUNT };
  Py_buffer v[COUNT];
  PyObject *buffers;
  OpPass pass;
  if (!PyArg_ParseTuple(args, "Oy*y*", &buffers, &v[OPS], &v[TIMES])) return NULL;
  if (!open_pass(buffers, v, &pass)) return finish(v + OPS, 2, 1, NULL);
  /* The times are rows of one array: the starts, the durations, and then any stats. */
  const int64_t *times = v[TIMES].buf;
  size_t count = ITEMS(v[OPS], int32_t), rows = count ? ITEMS(v[TIMES], int64_t) / count : 0;
  int sized = rows >= 2 && rows <= 2 + OP_STATS;
  OpEvents events = {v[OPS].buf, times, sized ? times + count : NULL, {0}, count};
  for (size_t row = 2; sized && row < rows; row++) events.stats[row - 2] = times + row * count;
  Py_BEGIN_ALLOW_THREADS;
  sized = sized && pass_ops(events, &pass);
  Py_END_ALLOW_THREADS;
  return finish(v, COUNT, sized, Py_NewRef(Py_None));
}

static PyObject *collectives(PyObject *self, PyObject *args) {
  enum { EVENTS, KINDS, MARKS, DROPPED, LISTED, AT_MARKS, DCN_TOTALS, OPEN_DCN };
  enum { ICI_TOTALS = OPEN_DCN + 1, OPEN_ICI, DCN, ICI, COUNT };
  Py_buffer v[COUNT];
  long long stretches, stalled_ps;
  if (!PyArg_ParseTuple(args, "y*y*y*y*y*w*w*w*w*w*w*w*LL", &v[EVENTS], &v[KINDS], &v[MARKS],
                        &v[DROPPED], &v[LISTED], &v[AT_MARKS], &v[DCN_TOTALS], &v[OPEN_DCN],
                        &v[ICI_TOTALS], &v[OPEN_ICI], &v[DCN], &v[ICI], &stretches, &stalled_ps))
    return NULL;
  CollectivePass pass = {
      .kinds = v[KINDS].buf, .op_count = ITEMS(v[KINDS], OpKind),
      .marks = v[MARKS].buf, .at_marks = v[AT_MARKS].buf, .mark_count = ITEMS(v[MARKS], int64_t),
      .dropped = v[DROPPED].buf, .dropped_count = ITEMS(v[DROPPED], Span),
      .listed = v[LISTED].buf, .listed_count = ITEMS(v[LISTED], Span),
      .stretches = (uint64_t)stretches, .stalled_ps = stalled_ps,
      .dcn_totals = v[DCN_TOTALS].buf, .open_transfers = v[OPEN_DCN].buf,
      .collective_count = ITEMS(v[DCN_TOTALS], DcnTotals),
      .ici_totals = v[ICI_TOTALS].buf, .open_ici = v[OPEN_ICI].buf,
      .ici_count = ITEMS(v[ICI_TOTALS], IciTotals),
      .dcn = v[DCN].buf, .dcn_capacity = ITEMS(v[DCN], DcnOccurrence),
      .ici = v[ICI].buf, .ici_capacity = ITEMS(v[ICI], IciOccurrence),
  };
  int sized = ITEMS(v[AT_MARKS], AtMark) == pass.mark_count &&
              ITEMS(v[OPEN_DCN], OpenTransfer) == pass.collective_count &&
              ITEMS(v[OPEN_ICI], OpenIci) == pass.ici_count;
  Py_BEGIN_ALLOW_THREADS;
  sized = sized && pass_collectives(v[EVENTS].buf, ITEMS(v[EVENTS], KeptEvent), &pass);
  Py_END_ALLOW_THREADS;
  return finish(v, COUNT, sized,
                Py_BuildValue("nnn", (Py_ssize_t)pass.dcn_rows, (Py_ssize_t)pass.ici_rows,
                              (Py_ssize_t)pass.unfinished));
}

static PyObject *stack_state_words(PyObject *self, PyObject *args) {
  return PyLong_FromSize_t(sizeof(StackState) / sizeof(int64_t) + 1);
}

static PyObject *stacks(PyObject *self, PyObject *args) {
  enum { STATE, PIECES, ROWS, NAME, START, END, COUNT };
  Py_buffer v[COUNT];
  if (!PyArg_ParseTuple(args, "w*y*w*y*y*y*", &v[STATE], &v[PIECES], &v[ROWS], &v[NAME], &v[START],
                        &v[END]))
    return NULL;
  StackPass pass = {v[STATE].buf, v[PIECES].buf, ITEMS(v[PIECES], Piece), v[ROWS].buf,
                    ITEMS(v[ROWS], StackRow)};
  size_t count = ITEMS(v[NAME], int32_t), taken = 0;
  int sized = ITEMS(v[STATE], StackState) == 1 && pass.state->rows <= pass.row_capacity &&
              ITEMS(v[START], int64_t) == count && ITEMS(v[END], int64_t) == count;
  Py_BEGIN_ALLOW_THREADS;
  if (sized) taken = pass_stacks(v[NAME].buf, v[START].buf, v[END].buf, count, pass);
  Py_END_ALLOW_THREADS;
  return finish(v, COUNT, sized, PyLong_FromSize_t(taken));
}

static PyObject *tasks(PyObject *self, PyObject *args) {
  enum { RESOURCE, WORK, SHARE, BEFORE, AFTER, LAG, TIMES, COUNT };
  Py_buffer v[COUNT];
  Py_ssize_t links, resources;
  if (!PyArg_ParseTuple(args, "y*y*y*y*y*y*w*nn", &v[RESOURCE], &v[WORK], &v[SHARE], &v[BEFORE],
                        &v[AFTER], &v[LAG], &v[TIMES], &links, &resources))
    return NULL;
  TaskGraph graph = {v[RESOURCE].buf, v[WORK].buf, v[SHARE].buf, ITEMS(v[WORK], double),
                     v[BEFORE].buf, v[AFTER].buf, v[LAG].buf, ITEMS(v[LAG], double),
                     (size_t)links, (size_t)resources};
  int sized = v[RESOURCE].len == v[WORK].len && v[SHARE].len == v[WORK].len &&
              v[TIMES].len == v[WORK].len && v[BEFORE].len == v[LAG].len &&
              v[AFTER].len == v[LAG].len && resources >= 0;
  PlayStatus status = PLAY_OUT_OF_RANGE;
  Py_BEGIN_ALLOW_THREADS;
  if (sized) status = play_tasks(graph, v[TIMES].buf);
  Py_END_ALLOW_THREADS;
  if (status == PLAY_NO_MEMORY) return finish(v, COUNT, 1, PyErr_NoMemory());
  return finish(v, COUNT, status == PLAYED, Py_NewRef(Py_None));
}

static PyMethodDef methods[] = {
    {"fields", fields, METH_VARARGS, NULL},
    {"line_header", line_header, METH_VARARGS, NULL},
    {"metadata", metadata, METH_VARARGS, NULL},
    {"events", events, METH_VARARGS, NULL},
    {"gather", gather, METH_VARARGS, NULL},
    {"json_members", json_members, METH_VARARGS, NULL},
    {"encode_texts", encode, METH_VARARGS, NULL},
    {"search_texts", search, METH_VARARGS, NULL},
    {"drop_names", unnamed, METH_VARARGS, NULL},
    {"read_numbers", numbers, METH_VARARGS, NULL},
    {"highway_hash", highway_hash, METH_VARARGS, NULL},
    {"pass_ops", ops, METH_VARARGS, NULL},
    {"pass_collectives", collectives, METH_VARARGS, NULL},
    {"stack_state_words", stack_state_words, METH_NOARGS, NULL},
    {"pass_stacks", stacks, METH_VARARGS, NULL},
    {"play_tasks", tasks, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef module = {
    PyModuleDef_HEAD_INIT,
    "_scanner",
    "See scanner.h and ops.h.",
    0,
    methods,
    NULL,
    NULL,
    NULL,
    NULL,
};

PyMODINIT_FUNC PyInit__scanner(void) { return PyModule_Create(&module); }
