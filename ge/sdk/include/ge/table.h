/* The C interface between ge and a library of passes. ge's side of it is ge/passes/user/cpp/table.py. */
#ifndef GE_TABLE_H
#define GE_TABLE_H

#include <stddef.h>
#include <stdint.h>

/* It changes with anything here, and with the meaning of a method or function that is called by name. */
#define GE_TABLE_VERSION 1

#ifdef __cplusplus
extern "C" {
#endif

/* An object of ge's, which lasts until the ge_pass_call that made or was given it returns. None is 0 or is reused. */
typedef uint64_t GeHandle;

/* The kinds of plain value, and their items. */
enum {
  GE_NONE = 'n',  /* none; reading any object as this gives one uint8_t, which is 1 if the object is none */
  GE_BOOL = 'b',  /* one uint8_t */
  GE_INT = 'i',   /* one int64_t */
  GE_FLOAT = 'f', /* one double */
  GE_TEXT = 's',  /* UTF-8, with no terminator */
  GE_BYTES = 'y',
  GE_LIST = 'l' /* handles */
};

/* An entry that fails returns 0 or NULL. ge keeps the first error, and raises it when ge_pass_call returns. */
typedef struct {
  GeHandle (*make)(int kind, const void *items, size_t bytes);
  const void *(*read)(GeHandle value, int kind, size_t *bytes);
  /* One of the functions in ge/passes/user/cpp/functions.py, on a list of arguments. "apply" applies any op. */
  GeHandle (*call)(const char *function, GeHandle arguments);
  void (*fail)(const char *message);
} GeTable;

/* What a library exports. The methods are those of ge::detail::Dispatch, in pass.h. */
__attribute__((visibility("default"))) uint32_t ge_table_version(void);
__attribute__((visibility("default"))) GeHandle ge_pass_call(const GeTable *table, const char *method,
                                                             GeHandle arguments);

#ifdef __cplusplus
}
#endif
#endif
