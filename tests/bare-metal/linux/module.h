/* The two halves of the module. Load it only in a guest: it cannot be unloaded. */

#include <linux/seq_file.h>
#include <linux/types.h>

#define HL_ROOT 0
#define HL_NONE U32_MAX
#define HL_OWNERS 1024 /* As in port.rs. */
#define HL_FRAMES (1 << 16)

/* Rust. A group is a tracker that is never released. */
u32 hl_group(u32 parent, size_t limit);
u32 hl_fork(size_t pid, u32 group, size_t limit); /* HL_NONE if it has to share the group's tracker. */
void hl_switch(size_t from, bool has_exited, size_t to);
u32 hl_charge(size_t bytes);
void hl_credit(u32 owner, size_t bytes);
u32 hl_hand_to_parent(u32 owner, size_t bytes);
bool hl_checkpoint(void);
void *hl_kmalloc(size_t size);
void hl_kfree(void *block, size_t size);
void hl_show(struct seq_file *file);
size_t hl_used(u32 group);
size_t hl_peak(u32 group);
void hl_refuse_all(u32 group);
void hl_call(u32 group, void (*work)(void *), void *argument);
bool hl_task_conforms(u32 rounds);
bool hl_handler_conforms(void);

/* C, for Rust. */
extern const gfp_t hl_gfp_kernel;
void hl_kill_owner(u32 id);
void hl_bug(void);

/* C, for C. */
int hl_check_port(void);
int hl_show_costs(struct seq_file *file, void *unused);
