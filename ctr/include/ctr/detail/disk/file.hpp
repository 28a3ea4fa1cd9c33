// A file without a name. The system frees it when it is closed, also if the process is killed.
#pragma once

#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "../basics.hpp"

#if __has_include(<unistd.h>)
#include <fcntl.h>
#include <unistd.h>
#endif

namespace ctr::detail {

inline Error disk_error(const std::string& folder, const std::string& problem) {
    return Error("the disk in " + in_quotes(folder) + ": " + problem);
}

#if __has_include(<unistd.h>)
class NamelessFile {
public:
    explicit NamelessFile(const std::string& in_folder) : folder(in_folder) {
#ifdef O_TMPFILE
        descriptor = ::open(folder.c_str(), O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
#endif
        // Some file systems, such as NFS, need a name for a moment.
        if (std::string path = folder + "/ctr-XXXXXX"; descriptor < 0 && (descriptor = ::mkstemp(path.data())) >= 0)
            ::unlink(path.c_str()), ::fcntl(descriptor, F_SETFD, FD_CLOEXEC);
        if (descriptor < 0) throw disk_error(folder, std::strerror(errno));
    }

    NamelessFile(const NamelessFile&) = delete;
    ~NamelessFile() { ::close(descriptor); }

    void write(const char* bytes, Bytes size, Bytes place) { transfer(::pwrite, "written", bytes, size, place); }
    void read(char* bytes, Bytes size, Bytes place) { transfer(::pread, "read", bytes, size, place); }

private:
    const std::string folder;
    int descriptor = -1;

    template <class Call, class Byte>
    void transfer(Call call, const std::string& verb, Byte* bytes, Bytes size, Bytes place) {
        for (Bytes done = 0; done < size;) {
            auto more = call(descriptor, bytes + done, std::min(size - done, GiB), off_t(place + done));
            if (more > 0) {
                done += Bytes(more);
            } else if (!more || errno != EINTR) {
                const char* cause = more ? std::strerror(errno) : "it has been cut short";
                throw disk_error(folder, "its file cannot be " + verb + ": " + cause);
            }
        }
    }
};
#else
struct NamelessFile {
    explicit NamelessFile(const std::string& folder) { throw disk_error(folder, "it needs a POSIX system"); }
    void write(const char*, Bytes, Bytes) {}
    void read(char*, Bytes, Bytes) {}
};
#endif

}  // namespace ctr::detail
