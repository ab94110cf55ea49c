#include "../tasks/burn.h"
#include <costscope.h>

int main(void) {
    costscope_task tasks[4];
    TIMES(4) {
        tasks[turn] = COSTSCOPE_SPARK_WITH("tile", 3, 512);
        costscope_task_begin(tasks[turn]), burn(40), costscope_task_end(tasks[turn]);
    }
    TIMES(4) COSTSCOPE_JOIN(tasks[turn]);
    burn(40);
}
