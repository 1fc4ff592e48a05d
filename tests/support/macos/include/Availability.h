/* What libunwind uses of macOS's header. */

#define __OSX_AVAILABLE_STARTING(macos, ios)
