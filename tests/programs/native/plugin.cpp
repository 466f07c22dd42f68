// Each build has a frame of its own size, with its instructions at the same addresses.
#include "launch.h"

extern "C" void run(const char* name) {
  volatile char room[ROOM];
  room[0] = 1;
  LAUNCH(name);  // @plugin
}
