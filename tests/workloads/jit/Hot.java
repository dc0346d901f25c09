/** A hot method under two callers. */
public class Hot {
    static long spin(int rounds) {
        long state = 1;
        for (int round = 0; round < rounds; round++) state = state * 31 + (state >> 7);
        return state;
    }

    static long middle() {
        return spin(20_000) + 1;
    }

    static long outer() {
        long sum = 0;
        for (int call = 0; call < 10; call++) sum += middle();
        return sum;
    }

    public static void main(String[] arguments) throws java.io.IOException {
        long sum = 0;
        for (int call = 0; call < 20_000; call++) sum += outer();
        new java.io.File("ready").createNewFile();
        while (sum != 42) sum += outer();
    }
}
