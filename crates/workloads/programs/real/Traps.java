import java.util.stream.*;

/** The JVM takes SIGSEGV for null checks, safepoints and stack overflows. */
public class Traps {
    static int endless(int depth) { return endless(depth + 1) + 1; }

    static int length(String text) {
        try { return text.length(); } catch (NullPointerException absent) { return -1; }
    }

    public static void main(String[] arguments) throws Exception {
        System.out.println(IntStream.range(0, 2_000_000).parallel()
            .mapToLong(n -> length(n % 100_000 == 99_999 ? null : "row" + n)).sum());
        try { endless(0); } catch (StackOverflowError error) { System.out.println("overflow"); }
        System.gc();
        System.out.println(new ProcessBuilder("sh", "-c", "exit 7").start().waitFor());
    }
}
