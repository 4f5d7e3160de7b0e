// The add-on of known.js. Node-API is stable, so this needs no headers.
#include <stddef.h>

typedef void *handle;
int napi_get_cb_info(handle env, handle info, size_t *count, handle *arguments, handle *self, void **data);
int napi_call_function(handle env, handle self, handle function, size_t count, handle *arguments, handle *result);
int napi_create_function(handle env, const char *name, size_t length, handle (*)(handle, handle), void *data, handle *result);
int napi_set_named_property(handle env, handle object, const char *name, handle value);

__attribute__((noinline)) static void work_in_c(void) {
    for (volatile int round = 0; round < 15000; round++) {
    }
}

static handle call_back(handle env, handle info) {
    size_t count = 1;
    handle function, self, result;
    napi_get_cb_info(env, info, &count, &function, &self, NULL);
    napi_call_function(env, self, function, 0, NULL, &result);
    work_in_c();
    return result;
}

handle napi_register_module_v1(handle env, handle exports) {
    handle function;
    napi_create_function(env, "call", 4, call_back, NULL, &function);
    napi_set_named_property(env, exports, "call", function);
    return exports;
}
