#include "compiler/format/encoding.h"

#include <memory>

#include <iconv.h>

#include "runtime/error.h"

namespace cutline {
namespace {

using namespace std::string_view_literals;

std::string converted(std::string_view bytes, const char* encoding, std::string_view where) {
  iconv_t opened = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(opened) == -1)
    throw SystemError("{}: the C library cannot read {}", where, encoding);
  const std::unique_ptr<void, int (*)(iconv_t)> converter(opened, iconv_close);
  std::string text(2 * bytes.size(), '\0');
  char *from = const_cast<char*>(bytes.data()), *to = text.data();
  size_t unread = bytes.size(), room = text.size();
  // A lone surrogate becomes ill-formed UTF-8, which the parser then reports with its place.
  for (iconv(converter.get(), &from, &unread, &to, &room); unread >= 2;
       iconv(converter.get(), &from, &unread, &to, &room)) {
    *to++ = '\xff';
    --room;
    from += 2;
    unread -= 2;
  }
  if (unread > 0) throw UserError("{}: the UTF-16 text stops in the middle of a character", where);
  text.resize(text.size() - room);
  return text;
}

}  // namespace

std::string to_utf8(std::string_view bytes, std::string_view where) {
  if (bytes.starts_with("\xff\xfe\0\0"sv) || bytes.starts_with("\0\0\xfe\xff"sv))
    throw UserError("{}: the file is UTF-32; save it as UTF-8", where);
  if (bytes.starts_with("\x1f\x8b")) throw UserError("{}: the file is compressed; unpack it first", where);
  // Without a mark, UTF-16 shows in the zero half of its first character.
  const bool even = bytes.size() >= 2 && bytes.size() % 2 == 0;
  const bool big = bytes.starts_with("\xfe\xff") || (even && bytes[0] == 0 && bytes[1] != 0);
  const bool little = bytes.starts_with("\xff\xfe") || (even && bytes[0] != 0 && bytes[1] == 0);
  std::string text =
      big || little ? converted(bytes, big ? "UTF-16BE" : "UTF-16LE", where) : std::string(bytes);
  if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
  return text;
}

}  // namespace cutline
