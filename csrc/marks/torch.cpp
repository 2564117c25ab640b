// Leaves the module's torch in its .comment section, where `cudabuild doctor` reads it.
#define SPELLED(...) #__VA_ARGS__
#define TEXT(...) SPELLED(__VA_ARGS__)

#ifdef TORCH_TARGET_VERSION
asm(".ident \"cudabuild: torch stable " TEXT(TORCH_TARGET_VERSION) "\"");
#else
asm(".ident \"cudabuild: torch " TEXT(CUDABUILD_TORCH) "\"");
#endif
