/* Python's door to the scanner. It takes buffers, checks their sizes and releases the GIL. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "cover.h"
#include "highway.h"
#include "scanner.h"
#include "self_time.h"

#define BYTES(view) ((Bytes){(view).buf, (size_t)(view).len})
#define ITEMS(view, type) ((size_t)(view).len / sizeof(type))

/* Lets go of the buffers. Passes `result` on, or raises if they were the wrong size. */
static PyObject *finish(Py_buffer *views, int count, int sized, PyObject *result) {
  for (int i = 0; i < count; i++) PyBuffer_Release(&views[i]);
  if (sized) return result;
  Py_XDECREF(result);
  PyErr_SetString(PyExc_ValueError, "the buffers' sizes don't agree");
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
  int64_t out[4];
  if (!PyArg_ParseTuple(args, "y*LLp", &v[0], &start, &end, &whole)) return NULL;
  ScanStatus status = scan_line_header(BYTES(v[0]), start, end, whole, out);
  return finish(v, 1, 1,
                Py_BuildValue("iLLLL", status, (long long)out[0], (long long)out[1],
                              (long long)out[2], (long long)out[3]));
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

static PyObject *events(PyObject *self, PyObject *args) {
  enum { DATA, LINES, DIRECT, IDS, ROWS, STAT_IDS, ROW, START, DURATION, CELLS, COUNT };
  Py_buffer v[COUNT];
  Py_ssize_t first_line, budget;
  int whole, other;
  long long from_ps, until_ps;
  if (!PyArg_ParseTuple(args, "y*w*npny*y*y*iLLy*w*w*w*w*", &v[DATA], &v[LINES], &first_line,
                        &whole, &budget, &v[DIRECT], &v[IDS], &v[ROWS], &other, &from_ps,
                        &until_ps, &v[STAT_IDS], &v[ROW], &v[START], &v[DURATION], &v[CELLS]))
    return NULL;
  RowMap map = {v[DIRECT].buf, ITEMS(v[DIRECT], int32_t), v[IDS].buf, v[ROWS].buf,
                ITEMS(v[IDS], int64_t), other, from_ps, until_ps};
  Stats stats = {v[STAT_IDS].buf, ITEMS(v[STAT_IDS], int64_t), v[CELLS].buf,
                 ITEMS(v[ROW], int32_t)};
  EventColumns out = {v[ROW].buf, v[START].buf, v[DURATION].buf};
  int sized = ITEMS(v[ROWS], int32_t) == map.count &&
              ITEMS(v[START], int64_t) == stats.capacity &&
              ITEMS(v[DURATION], int64_t) == stats.capacity &&
              ITEMS(v[CELLS], int64_t) == 3 * stats.count * stats.capacity;
  size_t line = (size_t)first_line, count = 0;
  ScanStatus status = SCAN_DONE;
  Py_BEGIN_ALLOW_THREADS;
  if (sized)
    status = scan_events(BYTES(v[DATA]), v[LINES].buf, ITEMS(v[LINES], int64_t) / 3, &line, whole,
                         (size_t)budget, map, stats, out, &count);
  Py_END_ALLOW_THREADS;
  return finish(v, COUNT, sized, Py_BuildValue("inn", status, (Py_ssize_t)count, (Py_ssize_t)line));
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

static PyObject *cover(PyObject *self, PyObject *args) {
  enum { STARTS, ENDS, MARKS, ADDED, COUNT };
  Py_buffer v[COUNT];
  long long reached;
  if (!PyArg_ParseTuple(args, "y*y*y*w*L", &v[STARTS], &v[ENDS], &v[MARKS], &v[ADDED], &reached))
    return NULL;
  size_t marks = ITEMS(v[MARKS], int64_t);
  int sized = v[STARTS].len == v[ENDS].len && ITEMS(v[ADDED], int64_t) == marks + 1;
  Py_BEGIN_ALLOW_THREADS;
  if (sized)
    reached = cover_intervals(v[STARTS].buf, v[ENDS].buf, ITEMS(v[ENDS], int64_t), v[MARKS].buf,
                              marks, v[ADDED].buf, reached);
  Py_END_ALLOW_THREADS;
  return finish(v, COUNT, sized, PyLong_FromLongLong(reached));
}

static PyObject *self_times(PyObject *self, PyObject *args) {
  enum { OPS, STARTS, DURATIONS, OPEN, SUMS, COUNT };
  Py_buffer v[COUNT];
  Py_ssize_t depth;
  if (!PyArg_ParseTuple(args, "y*y*y*w*nw*", &v[OPS], &v[STARTS], &v[DURATIONS], &v[OPEN], &depth,
                        &v[SUMS]))
    return NULL;
  OpenEvents open = {v[OPEN].buf, ITEMS(v[OPEN], OpenEvent), (size_t)depth};
  size_t count = ITEMS(v[OPS], int32_t), op_count = ITEMS(v[SUMS], OpSums), taken = 0;
  int sized = ITEMS(v[STARTS], int64_t) == count && ITEMS(v[DURATIONS], int64_t) == count &&
              open.depth <= open.capacity;
  for (size_t i = 0; sized && i < open.depth; i++) sized = (uint64_t)open.events[i].op < op_count;
  Py_BEGIN_ALLOW_THREADS;
  if (sized)
    taken = add_self_times(v[OPS].buf, v[STARTS].buf, v[DURATIONS].buf, count, &open, v[SUMS].buf,
                           op_count);
  Py_END_ALLOW_THREADS;
  return finish(v, COUNT, sized, Py_BuildValue("nn", (Py_ssize_t)taken, (Py_ssize_t)open.depth));
}

static PyMethodDef methods[] = {
    {"fields", fields, METH_VARARGS, NULL},     {"line_header", line_header, METH_VARARGS, NULL},
    {"metadata", metadata, METH_VARARGS, NULL}, {"events", events, METH_VARARGS, NULL},
    {"gather", gather, METH_VARARGS, NULL},     {"highway_hash", highway_hash, METH_VARARGS, NULL},
    {"cover", cover, METH_VARARGS, NULL},       {"self_times", self_times, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef module = {
    PyModuleDef_HEAD_INIT, "_scanner", "See scanner.h.", 0, methods, NULL, NULL, NULL, NULL,
};

PyMODINIT_FUNC PyInit__scanner(void) { return PyModule_Create(&module); }
