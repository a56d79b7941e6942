// Code that has used long double, as NumPy does on import, leaves dead values in the thread's eight
// x87 registers. Zen keeps those in the file that it renames vectors into, and with eight fewer
// entries our busiest loops take up to a tenth longer on Zen 3.
#pragma once

namespace ow {

// Frees them for the calling thread, which sees no change in its floating-point environment.
void release_x87_registers();

// Whether they hold entries now. False wherever that costs nothing or cannot be asked.
bool holds_x87_registers();

}  // namespace ow
