// C functions that call Python ones. A ctypes callback would do, but it swallows exceptions.
//
// Every function that CuPy exports takes only integers and pointers. On x86-64 one signature can therefore
// stand for all of them. Python gets the address of the arguments, and reads as many as were really passed.
#include <stdint.h>

typedef struct PyObject PyObject;
PyObject *PyObject_CallFunction(PyObject *, const char *, ...);
int Py_IsInitialized(void);
long long PyLong_AsLongLong(PyObject *);
void Py_IncRef(PyObject *), Py_DecRef(PyObject *);
extern PyObject _Py_NoneStruct;

typedef struct { void *entry; PyObject *function; int64_t returns_object, on_error; } Hook;
extern Hook hooks[];

static int64_t call(const Hook *hook, const uint64_t *given) {
    if (!Py_IsInitialized()) {  // CuPy frees its memory while Python shuts down
        Py_IncRef(&_Py_NoneStruct);
        return hook->returns_object ? (int64_t)&_Py_NoneStruct : 0;
    }
    PyObject *result = PyObject_CallFunction(hook->function, "K", given);
    if (!result) return hook->on_error;
    if (hook->returns_object) return (int64_t)result;
    int64_t number = PyLong_AsLongLong(result);
    Py_DecRef(result);
    return number;
}

#define EIGHT(each, high) each(high##0) each(high##1) each(high##2) each(high##3) \
                          each(high##4) each(high##5) each(high##6) each(high##7)
#define EVERY_HOOK(each) EIGHT(each, 00) EIGHT(each, 01) EIGHT(each, 02) EIGHT(each, 03) \
                         EIGHT(each, 04) EIGHT(each, 05) EIGHT(each, 06) EIGHT(each, 07)  // counts in octal

typedef uint64_t Word;
#define DEFINE(number)                                                                                            \
    static int64_t entry_##number(Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h, Word i, Word j, \
                                  Word k) {                                                                       \
        return call(&hooks[number], (Word[]){a, b, c, d, e, f, g, h, i, j, k});                                   \
    }
#define LIST(number) {entry_##number},

EVERY_HOOK(DEFINE)
Hook hooks[] = {EVERY_HOOK(LIST)};
