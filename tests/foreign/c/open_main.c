/* Runs a program that has been linked as a plug-in. */

#include <dlfcn.h>
#include <stdio.h>

int main(int count, char **arguments) {
    void *library = dlopen("./libplug_in.so", RTLD_NOW);
    if (!library) return fprintf(stderr, "%s\n", dlerror()), 1;
    int (*program)(int, char **) = dlsym(library, "main");
    return program(count, arguments);
}
