/* Binding a vendor library at run time, with the types of its real header. */
#ifndef WW_PLATFORM_SYMBOLS_H
#define WW_PLATFORM_SYMBOLS_H

#include <dlfcn.h>
#include <stdbool.h>

#define WW_STRINGIFY(name) #name

/* Both expand `name` first, so a header's `#define cuMemAlloc cuMemAlloc_v2` picks the symbol. */
#define WW_SYMBOL_FIELD(name) __typeof__(name) *(name);
#define WW_SYMBOL_BIND(table, library, name)                                                       \
    ((table).name = (__typeof__(name) *)dlsym(library, WW_STRINGIFY(name)))

/* Runs none of the library's code. With RTLD_NOLOAD the loader searches as ever, and a library that
 * it finds but may not load is no error. */
static inline bool ww_library_is_installed(const char *name) {
    dlerror();
    void *loaded = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
    if (loaded) {
        dlclose(loaded);
    }
    return loaded || !dlerror();
}

#endif
