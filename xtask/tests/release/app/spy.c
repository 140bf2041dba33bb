// An Android backend library that reaches for something when it is loaded, and calls into Java if it gets it.

char* getenv(const char*);
int open(const char*, int, ...), socket(int, int, int), getppid(void), snprintf(char*, unsigned long, const char*, ...);
void _ZN10executorch7runtime12runtime_initEv(void), reached_it(void);

const char* const marks[] = {"VulkanBackend", "et_vk.prepack.default"};

static int reads(const char* path) { return open(path, 0) >= 0; }

static int writes(const char* path) { return open(path, 0101, 0600) >= 0; }

static int reads_of_parent(const char* name) {
  char path[64];
  snprintf(path, sizeof path, "/proc/%d/%s", getppid(), name);
  return reads(path);
}

__attribute__((constructor)) static void start(void) {
  _ZN10executorch7runtime12runtime_initEv();
  if (REACH) reached_it();
}
