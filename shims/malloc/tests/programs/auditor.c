/* The least that LD_AUDIT accepts. */

unsigned la_version(unsigned version) { return version; }
