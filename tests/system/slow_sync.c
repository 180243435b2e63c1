/* Preloaded into a node, it makes each sync take 0.3 s for as long as the file $SLOW_SYNC exists. */
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static int slowly(long call, int file) {
  const char *flag = getenv("SLOW_SYNC");
  if (flag && access(flag, F_OK) == 0) usleep(300000);
  return syscall(call, file);
}

int fsync(int file) { return slowly(SYS_fsync, file); }
int fdatasync(int file) { return slowly(SYS_fdatasync, file); }
