typedef void (*constructor)(void);

extern const constructor __xc_a, __xc_z;
void _initterm(const constructor *first, const constructor *last);
