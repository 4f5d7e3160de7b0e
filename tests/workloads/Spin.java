// Spins in a method that the JIT compiler soon compiles.
public class Spin {
    static long sink;

    static void javaWork() {
        long value = sink;
        for (int i = 0; i < 100_000; i++) value = value * 31 + i;
        sink = value;
    }

    public static void main(String[] arguments) {
        for (int i = 0; i < 8_000; i++) javaWork();
    }
}
