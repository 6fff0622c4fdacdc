#define BASE 42
