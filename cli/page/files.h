// The other files of this folder, as CMake embeds them. The scripts are joined into one.
#pragma once

namespace floatscope::cli {

extern const char* const kPageHtml;
extern const char* const kPageStyle;
extern const char* const kPageScript;

}  // namespace floatscope::cli
