"""Shares the blocks of one long loop among threads.

The thread that evaluates posts the loop in a mailbox, and takes blocks from it until none is left. Threads that have
nothing else to do take blocks too. So no block waits for a thread, and the result is the same with any number of them.
"""

from bayesd.execution.symbols import c_library_address

MAILBOXES = 64
MAILBOX_SIZE = 16  # integers, of which these are used:
_LEFT, _DONE, _LOOP, _X, _SCRATCH, _IS_TAKEN = range(6)
_POLLS_BEFORE_SLEEP = 3000
_SLEEP_MICROSECONDS = 200


def functions(mailboxes: int | str) -> str:
    """The IR of `share`, which runs all blocks of a loop, and of `assist`, which takes blocks until its flag is set."""
    give_way = f"call i32 inttoptr (i64 {c_library_address('sched_yield')} to ptr)()"
    names = {"left": _LEFT, "done": _DONE, "loop": _LOOP, "x": _X, "scratch": _SCRATCH, "taken": _IS_TAKEN}
    fields = "\n".join(f"%at.{name} = getelementptr i64, ptr %box, i64 {at}" for name, at in names.items())
    box = f"%box = getelementptr [{MAILBOX_SIZE} x i64], ptr inttoptr (i64 {mailboxes} to ptr), i64 %slot"
    return f"""
define internal i1 @take_block(ptr %box) nounwind {{
  {fields}
  %seen = load atomic i64, ptr %at.left monotonic, align 8
  %any = icmp sgt i64 %seen, 0
  br i1 %any, label %claim, label %none
claim:
  %left = atomicrmw sub ptr %at.left, i64 1 acquire
  %won = icmp sgt i64 %left, 0
  br i1 %won, label %run, label %none
run:
  %loop = load ptr, ptr %at.loop
  %x = load ptr, ptr %at.x
  %scratch = load ptr, ptr %at.scratch
  %block = sub i64 %left, 1
  call void %loop(ptr %x, ptr %scratch, i64 %block)
  atomicrmw add ptr %at.done, i64 1 release
  ret i1 true
none:
  ret i1 false
}}

define internal void @share(ptr %loop, ptr %x, ptr %scratch, i64 %blocks) nounwind {{
entry:
  br label %find
find:
  %slot = phi i64 [0, %entry], [%next, %find]
  {box}
  {fields}
  %after = add i64 %slot, 1
  %next = urem i64 %after, {MAILBOXES}
  %was = atomicrmw xchg ptr %at.taken, i64 1 acquire
  %free = icmp eq i64 %was, 0
  br i1 %free, label %post, label %find
post:
  store ptr %loop, ptr %at.loop
  store ptr %x, ptr %at.x
  store ptr %scratch, ptr %at.scratch
  store atomic i64 0, ptr %at.done monotonic, align 8
  store atomic i64 %blocks, ptr %at.left release, align 8
  br label %work
work:
  %took = call i1 @take_block(ptr %box)
  br i1 %took, label %work, label %check
check:
  %done = load atomic i64, ptr %at.done acquire, align 8
  %all = icmp eq i64 %done, %blocks
  br i1 %all, label %end, label %wait
wait:
  {give_way}
  br label %check
end:
  store atomic i64 0, ptr %at.taken release, align 8
  ret void
}}

define void @assist(ptr %flag) nounwind {{
entry:
  br label %poll
poll:
  %slot = phi i64 [0, %entry], [%slot, %busy], [%next, %onward], [0, %yield], [0, %sleep]
  %idle = phi i64 [0, %entry], [0, %busy], [%idle, %onward], [%longer, %yield], [%idle, %sleep]
  {box}
  %took = call i1 @take_block(ptr %box)
  br i1 %took, label %busy, label %onward
busy:
  br label %poll
onward:
  %next = add i64 %slot, 1
  %more = icmp ult i64 %next, {MAILBOXES}
  br i1 %more, label %poll, label %round
round:
  %set = load atomic i64, ptr %flag monotonic, align 8
  %over = icmp ne i64 %set, 0
  br i1 %over, label %end, label %rest
rest:
  %longer = add i64 %idle, 1
  %soon = icmp ult i64 %idle, {_POLLS_BEFORE_SLEEP}
  br i1 %soon, label %yield, label %sleep
yield:
  {give_way}
  br label %poll
sleep:
  call i32 inttoptr (i64 {c_library_address("usleep")} to ptr)(i32 {_SLEEP_MICROSECONDS})
  br label %poll
end:
  ret void
}}
"""
