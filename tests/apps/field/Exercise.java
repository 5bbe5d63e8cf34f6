import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.stream.IntStream;

/** What a JVM asks of a kernel: threads, collection, faults that it handles, mappings and children. */
public class Exercise {
    static int recurse(int depth) {
        return recurse(depth + 1) + 1;
    }

    /** Makes 64 MiB of garbage, of which the last megabyte stays alive. */
    static long churn(int seed) {
        long[][] kept = new long[128][];
        for (int round = 0; round < 8192; round++) {
            kept[round % 128] = new long[1024];
            kept[round % 128][round % 1024] = seed;
        }
        return java.util.Arrays.stream(kept).flatMapToLong(java.util.Arrays::stream).sum();
    }

    public static void main(String[] arguments) throws Exception {
        System.out.println(Runtime.getRuntime().availableProcessors() + " CPUs");
        System.out.println(IntStream.rangeClosed(1, 4).parallel().mapToLong(Exercise::churn).sum());
        System.gc();

        int caught = 0;
        for (int round = 0; round < 200_000; round++) {
            try {
                (round % 50_000 == 0 ? null : arguments).hashCode();
            } catch (NullPointerException expected) {
                caught++;
            }
        }
        try {
            recurse(0);
        } catch (StackOverflowError expected) {
            System.out.println(caught + " null pointers and an overflow");
        }

        Path path = Files.createTempFile("mapped", "");
        try (var file = FileChannel.open(path, StandardOpenOption.READ, StandardOpenOption.WRITE)) {
            file.map(FileChannel.MapMode.READ_WRITE, 0, 7).put("mapped\n".getBytes());
        }
        new ProcessBuilder("cat", path.toString()).start().getInputStream().transferTo(System.out);

        try (var server = new ServerSocket(0, 1, InetAddress.getLoopbackAddress());
                var client = new Socket(server.getInetAddress(), server.getLocalPort())) {
            client.getOutputStream().write(42);
            System.out.println(server.accept().getInputStream().read());
        }
    }
}
