/* Runs chains.c from a DLL. The executable has thread-locals too, so the DLL's block is not the first. */

void *LoadLibraryA(const char *name);
void (*GetProcAddress(void *library, const char *name))(void);

static _Thread_local volatile int status = 1;

int main(void) {
    GetProcAddress(LoadLibraryA("chains.dll"), "check")();
    return status - 1;
}
